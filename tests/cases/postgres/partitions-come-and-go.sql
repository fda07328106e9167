create table t(id int, k int, primary key (id, k)) partition by list (k);
create table t1 partition of t for values in (1);
create table t2 partition of t for values in (2);
create table t3 partition of t for values in (3);
insert into t values (1, 1), (2, 2), (3, 3);
--! install t
--! may need install
--! may resend
truncate t1;
alter table t detach partition t2;
create table t4(id int not null, k int not null);
insert into t4 values (4, 4);
alter table t attach partition t4 for values in (4);
