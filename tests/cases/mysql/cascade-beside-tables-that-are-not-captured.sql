-- No trigger names `a` or `b`, so nothing that happens to them can fail a write.
create table p(id int primary key);
create table a(id int primary key, p int, v int, key up (p), foreign key (p) references p(id) on delete cascade);
create table b(id int primary key, p int, constraint b_up foreign key (p) references p(id));
create table t(id int primary key, p int unique, foreign key (p) references p(id) on delete cascade);
create trigger own before delete on p for each row delete from b where p = old.id;
create trigger own_too after delete on p for each row update a set v = 1;
insert into p values {{1..6: (#)}};
insert into a values {{1..6: (#, #, 0)}};
insert into b select * from (select id, id as p from p) as each_parent;
insert into t select * from b;
--! install t
select * from a, b;
--! second select * from a, b
lock tables p write;
delete from p where id = 1;
unlock tables;
drop trigger own_too;
delete p from p join a on a.p = p.id where a.id = 2;
alter table a rename index up to other;
delete from p where id = 3;
select @@warning_count;
--! returned 0
drop table a;
delete from p where id = 4;
lock tables p write;
delete from p where id = 5;
unlock tables;
--! drain
--! sent t delete delete delete delete delete
