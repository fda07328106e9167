create table t(id int primary key, v int);
--! install t
--! may need install
--! may resend
create trigger "0 stamp" on t after insert as update t set v = 9 where id in (select id from inserted);
insert into t values (1, 0);
