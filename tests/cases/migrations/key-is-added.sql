create table t(a int not null, v int);
insert into t values (1, 0), (2, 0);
--! install t
--! may need install
--! may resend
update t set v = 1;
create unique index t_a on t(a);
update t set v = 2;
--! drain
--! strictly
update t set v = 3 where a = 1;
--! drain
--! sent t update
