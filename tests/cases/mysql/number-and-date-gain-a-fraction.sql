-- Every change arrives. The rows are then sent again, since their values are now written differently.
create table t(id int primary key, n int, day date);
--! install t
--! skip t
--! may resend
insert into t values (1, 7, '2027-01-02');
alter table t modify n decimal(12, 2), modify day datetime;
insert into t values (2, 7.25, '2027-01-02 09:30:00');
--! rowtap peek
--! says "n":"7","day":"2027-01-02T00:00:00"
--! says "n":"7.25","day":"2027-01-02T09:30:00"
