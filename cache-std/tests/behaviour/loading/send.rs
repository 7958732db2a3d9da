//! The async calls as users write them under `tokio::spawn`, where the compiler must prove each
//! future `Send` for every lifetime of its borrowed keys.

use std::collections::HashMap;
use std::sync::Arc;

use cache_std::{AsyncLoadingCache, Cache};

struct Order {
    product: String,
}

fn orders() -> Vec<Order> {
    ["ab", "c"].map(|name| Order { product: name.to_owned() }).into()
}

async fn length(name: &str) -> Result<usize, String> {
    Ok(name.len())
}

async fn lengths(names: Vec<String>) -> Result<HashMap<String, usize>, String> {
    Ok(names.into_iter().map(|name| (name.clone(), name.len())).collect())
}

fn loading() -> AsyncLoadingCache<Arc<str>, usize, String> {
    let loader = |name: Arc<str>| async move { length(&name).await.map(Some) };
    let builder = Cache::builder().max_entries(10);
    builder.async_loader(|task| _ = tokio::spawn(task), loader).build().unwrap()
}

#[tokio::test]
async fn single_loads_take_borrowed_keys_and_borrowing_closures() {
    let task = tokio::spawn(async {
        let (cache, name) = (Cache::<String, usize>::new(10), String::from("abc"));
        let by_str = cache.get_or_load_async(name.as_str(), || length(&name)).await;
        let by_string = cache.get_or_load_async(&name, async || length(&name).await).await;
        assert_eq!(cache.get_or_insert_with_async(&name[1..], async || name.len()).await, 3);
        (by_str, by_string, loading().load(name.as_str()).await)
    });
    assert_eq!(task.await.unwrap(), (Ok(3), Ok(3), Ok(Some(3))));
}

#[tokio::test]
async fn bulk_loads_take_slices_and_iterator_chains() {
    let task = tokio::spawn(async {
        let (cache, loading, orders) = (Cache::<String, usize>::new(10), loading(), orders());
        let names: Vec<String> = orders.iter().map(|order| order.product.clone()).collect();
        [
            cache.get_or_load_many_async(&names, lengths).await,
            cache.get_or_load_many_async(["ab", "c"], async |names| lengths(names).await).await,
            cache.get_or_load_many_async(orders.iter().map(|order| &order.product), lengths).await,
            loading.load_many(names.iter().map(String::as_str)).await,
            loading.load_many(orders.iter().map(|order| order.product.as_str())).await,
            loading.load_many(["ab", "", "c"].into_iter().filter(|name| !name.is_empty())).await,
        ]
    });
    task.await.unwrap().into_iter().for_each(|found| assert_eq!(found, Ok(vec![Some(2), Some(1)])));
}

#[tokio::test]
async fn an_iterator_may_be_held_across_an_await() {
    let task = tokio::spawn(async {
        let (cache, mut total) = (loading(), 0);
        cache.load_many(["ab", "c"]).await.unwrap();
        for (name, _) in cache.iter() {
            total += cache.load(&*name).await.unwrap().unwrap();
        }
        total
    });
    assert_eq!(task.await.unwrap(), 3);
}

#[tokio::test]
async fn a_loader_need_not_be_send_if_its_caller_is_not() {
    let (cache, local) = (Cache::<u64, u64>::new(10), std::rc::Rc::new(7));
    assert_eq!(cache.get_or_load_async(&1, async || Ok::<_, ()>(*local)).await, Ok(7));
}
