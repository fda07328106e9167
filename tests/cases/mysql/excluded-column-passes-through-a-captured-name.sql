create table t(id int primary key, v varchar(20), secret varchar(20), w int);
--! secret hunter
--! install t --exclude-column t.secret
alter table t drop column v;
alter table t rename column secret to v;
insert into t values (1, 'hunter2', 0);
alter table t drop column v;
--! may need install
--! drain
--! sent t insert
