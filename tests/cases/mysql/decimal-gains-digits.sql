-- The changes wait in the old change table until after the install.
create table t(id int primary key, d decimal(5, 1));
insert into t values (1, 1.5);
--! install t
--! rescaled
update t set d = 2.5;
alter table t modify d decimal(9, 3);
insert into t values (2, 1.234);
--! rowtap install
update t set d = d + 1;
--! drain
--! sent t update insert update update
