create table t(id integer primary key, u text);
insert into t values (1, 'a');
--! install t
--! may need install
--! may resend
create unique index late on t(u);
replace into t values (2, 'a');
