//! The names under which the destination has an Oracle source's tables and columns.

use std::collections::{HashMap, HashSet};

use crate::{
    proto::{ColumnDefinition, Dialect, InventoryItem, TableDefinition},
    replicate::postgres::{
        names::{TableName, column_name, lower_case},
        namesakes::Namesakes,
    },
};

/// Renames the items that are known by name alone: as apply names them, or else as ora2pg does if that is `found`.
pub fn translate(dialect: Dialect, namesakes: &Namesakes, source: &mut [InventoryItem], found: &[InventoryItem]) {
    let found: HashSet<_> =
        found.iter().map(|item| (&*item.kind, &*item.object_owner, &*item.table, &*item.name)).collect();
    let has = |kind, table: &TableName, name: &str| found.contains(&(kind, &table.schema, &table.table, name));

    let mut tables = HashMap::<_, Vec<_>>::new();
    for item in source.iter_mut().filter(|item| item.definition.is_none()) {
        tables.entry((item.object_owner.clone(), item.table.clone())).or_default().push(item);
    }
    for ((object_owner, object_name), items) in tables {
        let columns = items.iter().map(|item| ColumnDefinition { name: item.name.clone(), ..Default::default() });
        let columns = columns.collect();
        let definition =
            TableDefinition { object_owner, object_name, dialect: dialect.into(), columns, ..Default::default() };
        let own = namesakes.name_of(&definition);
        let lower = TableName::in_lower_case(&definition);
        let table = lower.filter(|lower| !has("table", &own, "") && has("table", lower, "")).unwrap_or(own);
        for item in items {
            let own = column_name(&definition, &item.name);
            let lower = lower_case(dialect, &item.name);
            item.name =
                lower.filter(|lower| !has("column", &table, &own) && has("column", &table, lower)).unwrap_or(own);
            item.object_owner.clone_from(&table.schema);
            item.table.clone_from(&table.table);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(names: &[[&str; 3]]) -> Vec<InventoryItem> {
        let item = |[owner, table, name]: &[&str; 3]| InventoryItem {
            kind: if name.is_empty() { "table" } else { "column" }.to_owned(),
            object_owner: owner.to_string(),
            table: table.to_string(),
            name: name.to_string(),
            definition: None,
        };
        names.iter().map(item).collect()
    }

    #[test]
    fn what_apply_or_ora2pg_has_renamed_is_found() {
        let mut source =
            items(&[["PG_A", "T", ""], ["PG_A", "T", "XMIN"], ["HR", "Lines", ""], ["HR", "Lines", "UnitPrice"]]);
        let found =
            items(&[["_pg_a", "t", ""], ["_pg_a", "t", "xmin_"], ["hr", "lines", ""], ["hr", "lines", "unitprice"]]);
        translate(Dialect::Oracle, &Namesakes::default(), &mut source, &found);
        assert_eq!(source, found);
    }
}
