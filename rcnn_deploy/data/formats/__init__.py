"""One reader a format. Each returns labels as its files state them; `assemble` checks them."""
