SHOW VARIABLES
WHERE variable_name IN ('enable_cascade_triggers', 'innodb_native_foreign_keys')
