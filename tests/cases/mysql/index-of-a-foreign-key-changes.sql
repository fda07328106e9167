create table p(id int primary key);
create table t(id int primary key, p int, v int, key up (p), foreign key (p) references p(id) on delete cascade);
insert into p values (1), (2), (3);
insert into t values (1, 1, 0), (2, 2, 0), (3, 3, 0);
--! install t
create index another on t (p, v);
delete from p where id = 1;
--! drain
--! sent t delete
--! may need install
--! may resend
drop index up on t;
delete from p where id = 2;
--! drain
--! strictly
delete from p;
--! drain
--! sent t delete
