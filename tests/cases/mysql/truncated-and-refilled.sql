create table t(id int primary key, v int);
insert into t values (1, 0), (2, 0);
--! install t
--! may resend
--! unseen
truncate t;
insert into t values (1, 5), (3, 5);
