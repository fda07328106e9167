create table t(id int primary key, v int);
create table child(extra text) inherits (t);
insert into t values (1, 0);
insert into child values (1, 0, 'x');
--! install t
insert into child values (2, 0, 'y');
update t set v = 1;
delete from only t;
--! drain
--! may need install
--! may resend
create table late() inherits (t);
insert into late values (3, 0);
--! drain
truncate child;
--! drain
alter table late no inherit t;
insert into late values (4, 0);
