create table t(id int primary key, v int);
insert into t values (10, 0), (20, 0), (30, 0), (40, 0);
--! install t
update t set v = 9 where id < 0;
update t set v = v + 1 where id <= 10;
update t set v = v + 1 where id <= 20;
update t set v = v + 1 where id <= 30;
update t set v = v + 1;
--! drain --batch-size 1
--! sent t update update update update update update update update update update
update t set id = id + 1 where id <= 10;
--! drain --batch-size 1
--! sent t delete insert
update t set id = id + 1 where id <= 20;
--! drain --batch-size 2
