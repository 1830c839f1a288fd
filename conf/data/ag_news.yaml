id: fancyzhx/ag_news
text_column: text
label_column: label
