SHOW TABLES LIKE '\_rowtap\_%'
