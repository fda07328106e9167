-- This also turns on the triggers that were for replicas only, so that each change is logged twice.
create table t(id int primary key, v int);
insert into t values (1, 0);
--! install t
alter table t disable trigger all;
update t set v = 1;
alter table t enable trigger all;
insert into t values (2, 0);
--! may need install
--! may resend
