-- The file names the dataset, and FROM names what it needs.
SELECT order_id, customer_id, ordered, items, amount::DECIMAL(10, 2) AS amount
FROM orders
WHERE status = 'paid'
