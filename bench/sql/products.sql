-- For the case `foreign_keys`: an order line must name a product.

CREATE TABLE products (sku text PRIMARY KEY);

ALTER TABLE order_lines ADD FOREIGN KEY (sku) REFERENCES products;
