create table t(id int primary key, v int);
--! install t
alter table t add w date;
insert into t values (1, 0, '2024-03-04');
--! rowtap status
--! says writes are slower until you run `rowtap install`
--! rowtap install
--! says updated
insert into t values (2, 0, '2024-03-05');
--! drain
--! sent t insert insert
--! rowtap install
--! says unchanged
