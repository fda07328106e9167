create table p(id int primary key);
create table t(id int primary key, p int, constraint up foreign key (p) references p(id) on delete cascade);
insert into p values (1);
insert into t values (1, 1);
--! install t
alter table t drop foreign key up;
delete from p;
--! drain 3
--! sent t
--! may need install
--! may resend
