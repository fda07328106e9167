create table t(id int primary key, v int);
insert into t values (1, 0);
--! install t
drop trigger _rowtap_1_update on t;
update t set v = 1;
--! rowtap 3 status
--! says _rowtap_1_update
--! may need install
--! may resend
