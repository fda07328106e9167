create table p(id int primary key);
create table t(id int primary key, p int);
insert into p values (1), (2);
insert into t values (1, 1), (2, 2);
--! install t
--! may need install
--! may resend
alter table t add foreign key (p) references p(id) on delete cascade;
delete from p where id = 1;
--! drain
--! strictly
delete from p;
