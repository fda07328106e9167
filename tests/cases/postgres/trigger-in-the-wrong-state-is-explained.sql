create table t(id int primary key);
--! install t
--! may resend
alter table t enable trigger _rowtap_1_update;
--! drain 3
--! says rowtap's trigger "_rowtap_1_update" on table "public.t" is enabled for ordinary sessions only, but should be
--! says (ENABLE ALWAYS); run `rowtap install`
--! rowtap install
insert into t values (1);
