create table t(id int primary key, v varchar(3));
--! install t
alter table t modify v varchar(30);
insert into t values (1, 'much longer');
update t set v = 'ok';
alter table t modify v varchar(3);
--! drain
--! sent t insert update
