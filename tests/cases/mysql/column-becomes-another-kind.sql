-- Changes arrive up to the first value that the old type cannot express.
create table t(id int primary key, v int);
--! install t
insert into t values (1, 7);
alter table t modify v varchar(9);
insert into t values (2, '007');
--! may need install
--! may resend
--! drain
--! sent t insert truncate snapshot snapshot
--! says may be missing
