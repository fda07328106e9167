--! on postgres
create table t(id int primary key, d decimal(5, 2));
insert into t values (1, 1.5), (2, 10);
--! install t
--! rescaled
update t set d = 2.5 where id = 1;
alter table t alter column d type decimal(12, 4);
update t set d = 1234567.8912 where id = 1;
--! drain
--! sent t update update
