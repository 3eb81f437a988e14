SELECT customer_id, name, region, count(*) AS orders, sum(amount) AS revenue
FROM paid_orders
JOIN customers USING (customer_id)
GROUP BY ALL
ORDER BY revenue DESC
