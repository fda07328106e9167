--! beyond Babelfish
create table t(id int primary key, a int, b int);
insert into t values (1, 10, 20);
--! install t
--! may resend
--! unseen
insert into t values (2, 11, 21);
alter table t rename column a to spare;
alter table t rename column b to a;
alter table t rename column spare to b;
insert into t values (3, 12, 22);
update t set a = 99 where id = 1;
--! rowtap install
--! drain
--! first t insert
