--! on sqlite postgres
create table t(a int not null, v int);
create unique index t_a on t(a);
insert into t values (1, 0);
--! install t
--! may need install
--! may resend
--! unseen
drop index t_a;
insert into t values (1, 0), (1, 1);
