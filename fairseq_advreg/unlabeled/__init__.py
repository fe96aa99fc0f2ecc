"""Source sentences without translations, for semi-supervised VAT."""
