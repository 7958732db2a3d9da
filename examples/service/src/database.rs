//! The origin: a table of products in SQLite. Its calls block.

use std::sync::{Arc, Mutex};

use rusqlite::{Connection, OptionalExtension, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize)]
pub struct Product {
    name: String,
    cents: u32,
}

#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    /// Products 1 to 1,000, in memory.
    pub fn create() -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(
            "CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER);
             WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids LIMIT 1000)
             INSERT INTO products SELECT id, 'Product ' || id, 899 + id % 50 * 100 FROM ids;",
        )?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub fn find(&self, id: u32) -> Result<Option<Product>> {
        let connection = self.0.lock().unwrap();
        let select = "SELECT name, cents FROM products WHERE id = ?";
        let product = connection.query_row(select, [id], |row| {
            Ok(Product { name: row.get("name")?, cents: row.get("cents")? })
        });
        product.optional()
    }

    /// Says whether there is such a product.
    pub fn set_price(&self, id: u32, cents: u32) -> Result<bool> {
        let connection = self.0.lock().unwrap();
        Ok(connection.execute("UPDATE products SET cents = ? WHERE id = ?", [cents, id])? > 0)
    }
}
