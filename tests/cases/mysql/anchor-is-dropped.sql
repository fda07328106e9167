--! on mariadb
create table t(id int primary key);
--! install t
drop trigger _rowtap_anchor_1;
insert into t values (1);
--! drain 3
--! says _rowtap_anchor_1
--! may need install
--! may resend
