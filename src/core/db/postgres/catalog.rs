//! The queries that read PostgreSQL's schema. They see the tables that an unqualified name would find.

use crate::core::db::server::Catalog;

pub const CATALOG: Catalog = Catalog {
    table_names: "
        select relname from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid = relnamespace
        where relkind in ('r', 'p', 'v', 'm', 'f') and not relispartition
            and nspname = any(current_schemas(false)) and pg_table_is_visible(c.oid)
        order by 1",
    table: "
        with wanted as (
            select oid from pg_catalog.pg_class
            where oid = to_regclass(quote_ident(?1)) and relkind in ('r', 'p', 'v', 'm', 'f')
        )
        select 'column', attnum::int, attname::text, case coalesce(nullif(typbasetype, 0), atttypid)
            when 17 then 'binary'
            when 20 then 'integer' when 21 then 'integer' when 23 then 'integer' when 2950 then 'uuid' end, ''
        from pg_catalog.pg_attribute join pg_catalog.pg_type t on t.oid = atttypid
        where attrelid = (table wanted) and attnum > 0 and not attisdropped
        union all
        select 'primary', array_position(conkey, attnum), attname::text, '', ''
        from pg_catalog.pg_constraint join pg_catalog.pg_attribute on attrelid = conrelid and attnum = any(conkey)
        where conrelid = (table wanted) and contype = 'p'
        union all
        select 'foreign', own.attnum, own.attname::text, relname::text, other.attname::text
        from pg_catalog.pg_constraint
            join pg_catalog.pg_class c on c.oid = confrelid and not relispartition
            join pg_catalog.pg_attribute own on own.attrelid = conrelid and own.attnum = conkey[1]
            join pg_catalog.pg_attribute other on other.attrelid = confrelid and other.attnum = confkey[1]
        where conrelid = (table wanted) and contype = 'f' and cardinality(conkey) = 1
        order by 2",
    index: "
        select 1 from pg_catalog.pg_index join pg_catalog.pg_class c on c.oid = indexrelid
        where indrelid = to_regclass(quote_ident(?1)) and relname = ?2 and indisvalid",
};

/// Each array type with the type of its elements. Those of tables are left out, since they can number thousands.
pub const ARRAY_TYPES: &str = "
    select typarray, coalesce(nullif(typbasetype, 0), oid) from pg_catalog.pg_type
    where typarray <> 0 and typtype <> 'c' and typdelim = ','";
