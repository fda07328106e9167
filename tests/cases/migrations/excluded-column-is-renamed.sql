--! on postgres
create table t(id int primary key, secret varchar(20));
--! install t --exclude-column t.secret
--! may resend
--! secret hunter2
alter table t rename column secret to hidden;
--! excluded t.hidden
insert into t values (1, 'hunter2');
--! drain
--! rowtap install
insert into t values (2, 'hunter2');
