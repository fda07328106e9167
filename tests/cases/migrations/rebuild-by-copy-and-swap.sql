--! on sqlite postgres mysql sqlserver
create table t(id int primary key, v int);
insert into t values (1, 0), (2, 0);
--! install t
--! may need install
--! may resend
create table fresh(id int primary key, v int);
insert into fresh select * from t;
drop table t;
alter table fresh rename to t;
insert into t values (3, 0);
delete from t where id = 1;
--! rowtap 3 status
