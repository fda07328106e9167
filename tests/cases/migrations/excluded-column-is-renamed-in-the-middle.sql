create table t(id int primary key, secret varchar(20), v int);
insert into t values (1, 'hunter1', 0);
--! secret hunter
--! install t --exclude-column t.secret
--! may need install
alter table t rename column secret to plain;
--! excluded t.plain
insert into t values (2, 'hunter2', 0);
--! unstored hunter
--! drain
--! rowtap install
insert into t values (3, 'hunter3', 0);
--! unstored hunter
