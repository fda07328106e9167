SELECT version(), current_role(), @@log_bin AND @@binlog_format = 'STATEMENT'
