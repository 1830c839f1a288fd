id: AI-Lab-Makerere/beans
label_column: labels
