-- Capture belongs to the name, so it leaves the old table, which stays writable.
create table t(id int primary key, v int);
insert into t values (1, 0);
--! install t
--! may need install
--! may resend
create table fresh(id int primary key, v int);
insert into fresh values (2, 0);
alter table t rename to retired;
alter table fresh rename to t;
insert into retired values (3, 0);
insert into t values (4, 0);
--! drain
--! sent retired
insert into retired values (5, 0);
