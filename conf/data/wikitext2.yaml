id: Salesforce/wikitext
subset: wikitext-2-raw-v1
text_column: text
