-- The catalog has the time of an ALTER TABLE in whole seconds.
create table p(id int primary key);
create table t(id int primary key, p int, constraint up foreign key (p) references p(id) on delete cascade);
create table u(id int primary key, v float);
insert into p values (1), (2);
insert into t values (1, 1), (2, 2);
--! install t u
delete from p where id = 1;
insert into u values (1, 0.5);
do sleep(1.1);
alter table t drop foreign key up;
alter table u modify v decimal(30, 20);
delete from p;
insert into u values (2, 0.12345678901234567891);
--! rowtap install
--! may resend
--! drain
--! sent t delete truncate snapshot
--! sent u insert truncate snapshot snapshot
