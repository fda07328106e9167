--! on sqlite mysql sqlserver
create table t(id int primary key, v int);
insert into t values (1, 0);
--! install t
--! may need install
--! may resend
insert into t values (2, 0);
alter table t add extra varchar(10);
insert into t values (3, 0, 'new');
update t set extra = 'set' where id = 1;
