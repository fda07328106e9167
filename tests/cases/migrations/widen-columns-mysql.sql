--! on mysql
create table t(id int unsigned primary key, v varchar(3), e enum('a'), n tinyint, d decimal(3, 1), b varbinary(1),
  bits bit(1), at datetime, instant timestamp null, clock time
) character set latin1;
insert into t values (1, 'é', 'a', 1, 0.5, 'x', 1, '2027-01-02 09:30:00', '2027-01-02 09:30:00', '09:30:00');
--! install t
--! skip t
--! rescaled
update t set v = 'abc';
alter table t modify id bigint unsigned, modify v text character set utf8mb4, modify e enum('a', 'b'), modify n bigint,
  modify d decimal(30, 10), modify b blob, modify bits bit(9), modify at datetime(6), modify instant timestamp(3) null,
  modify clock time(2)
;
update t set n = 2;
insert into t values (18446744073709551615, 'much longer 😀  ', 'b', -5000000000, 12345678901234567890.0123456789,
  'xyz', 257, '2027-01-02 09:30:00.000001', '2027-01-02 09:30:00.125', '-100:00:00.25')
;
--! drain
--! sent t update update insert
--! last {"id": 18446744073709551615, "v": "much longer 😀  ", "e": "b", "n": -5000000000, "d": "12345678901234567890.0123456789", "b": "eHl6", "bits": 257, "at": "2027-01-02T09:30:00.000001", "instant": "2027-01-02T09:30:00.125000Z", "clock": "-100:00:00.250000"}
--! rowtap status
--! rowtap install
insert into t select id + 1, v, e, n, d, b, bits, at, instant, clock from t where id = 1;
--! drain
--! sent t insert
