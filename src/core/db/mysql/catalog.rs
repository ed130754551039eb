//! The queries that read the schema of the URL's database.

use crate::core::db::server::Catalog;

pub const CATALOG: Catalog = Catalog {
    table_names: "select table_name from information_schema.tables where table_schema = database() order by 1",
    // No joins: MariaDB opens a single table only where its name is compared with a constant.
    table: "
        select 'column', ordinal_position, column_name,
            case when data_type in ('tinyint', 'smallint', 'mediumint', 'int', 'bigint') then 'integer'
                when data_type in ('binary', 'varbinary', 'tinyblob', 'blob') then 'binary'
                when data_type = 'uuid' then 'uuid' end, null
        from information_schema.columns where table_schema = database() and table_name = ?1
        union all
        select 'primary', ordinal_position, column_name, null, null
        from information_schema.key_column_usage
        where table_schema = database() and table_name = ?1 and constraint_name = 'PRIMARY'
        union all
        select 'foreign', 0, min(column_name), min(referenced_table_name), min(referenced_column_name)
        from information_schema.key_column_usage
        where table_schema = database() and table_name = ?1 and referenced_table_name is not null
        group by constraint_name having count(*) = 1
        order by 2, 3",
    index: "
        select 1 from information_schema.statistics
        where table_schema = database() and table_name = ?1 and index_name = ?2",
};
