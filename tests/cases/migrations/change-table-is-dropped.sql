--! on mysql
create table t(id int primary key, v int);
--! install t
insert into t values (1, 0);
drop table _rowtap_changes_1_t;
insert into t values (2, 0);
--! may need install
--! may resend
