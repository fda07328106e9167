create table t(id int primary key, secret varchar(20), v int);
insert into t values (1, 'hunter1', 0);
--! secret hunter
--! install t --exclude-column t.secret
--! may need install
--! may resend
create table fresh(id int primary key, secret varchar(20), v int);
insert into fresh select * from t;
drop table t;
alter table fresh rename to t;
insert into t values (2, 'hunter2', 0);
