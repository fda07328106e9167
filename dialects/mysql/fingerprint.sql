SHOW GLOBAL VARIABLES
WHERE variable_name IN ('server_uuid', 'server_uid', 'hostname', 'port', 'datadir')
