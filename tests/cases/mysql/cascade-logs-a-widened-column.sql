create table p(id int primary key);
create table t(id int primary key, p int, d decimal(3, 1), v varchar(1), foreign key (p) references p(id) on delete set null);
insert into p values (1);
insert into t values (1, 1, 1.5, 'a');
--! install t
--! rescaled
alter table t modify d decimal(9, 3), modify v varchar(20);
update t set d = 1234.567, v = 'longer';
delete from p;
--! drain
--! sent t update update
