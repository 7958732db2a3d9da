//! A product service: axum in front, SQLite behind, and an async loading cache between them.
//!
//! ```sh
//! cargo run -p cache-service    # or name an address: `-- 127.0.0.1:8080`
//! curl localhost:3000/products/1
//! curl -X PUT localhost:3000/products/1/price --json 499
//! curl localhost:3000/metrics
//! ```
//!
//! Once it has served some traffic, the metric `cache_estimated_hit_ratio` tells what a quarter to eight
//! times its capacity would hit.
//!
//! With a file after the address, as in `-- 127.0.0.1:3000 products.snapshot`, the cache is saved there
//! on Ctrl-C or SIGTERM, and the next start is warm.
//!
//! It has no authentication, so it listens on loopback unless told otherwise.

mod database;
mod restart;

use std::path::PathBuf;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use cache_std::{AsyncLoadingCache, Cache};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::database::{Database, Product};

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
struct Shop {
    database: Database,
    products: AsyncLoadingCache<u32, Product, Error>,
    prometheus: PrometheusHandle,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let database = Database::create()?;
    let origin = database.clone();
    let products = Cache::<u32, Product>::builder()
        .name("products")
        .max_entries(10_000)
        .expire_after_write(Duration::from_secs(5 * 60))
        .record_stats()
        .record_curve()
        .async_loader(Handle::current(), move |id| {
            let origin = origin.clone();
            async move { Ok(spawn_blocking(move || origin.find(id)).await??) }
        })
        .refresh_after_write(Duration::from_secs(60))
        .build()?;

    let snapshot = std::env::args_os().nth(2).map(PathBuf::from);
    if let Some(path) = &snapshot {
        restart::restore(&products, path).await?;
    }

    let routes = Router::new()
        .route("/products/{id}", get(product))
        .route("/products/{id}/price", put(set_price))
        .route("/metrics", get(metrics))
        .with_state(Shop {
            database,
            products: products.clone(),
            prometheus: install_prometheus()?,
        });

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(&address).await;
    let listener = listener.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    let stop = restart::stop_signal()?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, routes).with_graceful_shutdown(stop).await?;

    // Only now, since a snapshot knows nothing of the invalidations that come after it.
    if let Some(path) = &snapshot {
        restart::save(&products, path).await?;
    }
    Ok(())
}

/// Requests that miss together share one query, which goes on even if their clients hang up.
async fn product(
    State(shop): State<Shop>,
    Path(id): Path<u32>,
) -> Result<Json<Product>, StatusCode> {
    shop.products.load(&id).await.map_err(internal)?.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn set_price(
    State(shop): State<Shop>,
    Path(id): Path<u32>,
    Json(cents): Json<u32>,
) -> Result<StatusCode, StatusCode> {
    // The database first, or a load in between would cache the old price. And no `await` between
    // the two, where a client that hung up would cancel the second.
    let change = spawn_blocking(move || {
        let found = shop.database.set_price(id, cents);
        shop.products.invalidate(&id);
        found
    });
    let found = change.await.map_err(internal)?.map_err(internal)?;
    Ok(if found { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
}

async fn metrics(State(shop): State<Shop>) -> String {
    shop.products.report_metrics();
    shop.prometheus.render()
}

fn install_prometheus() -> Result<PrometheusHandle, Error> {
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let upkept = prometheus.clone();
    // Without this, the recorder keeps every timing until the next scrape.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkept.run_upkeep();
        }
    });
    Ok(prometheus)
}

/// The cause goes to the log, and not to the client.
fn internal(error: impl std::fmt::Display) -> StatusCode {
    eprintln!("{error}");
    StatusCode::INTERNAL_SERVER_ERROR
}
