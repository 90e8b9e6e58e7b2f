"""The last pass: one spelling that all parsers read rightly. Nothing folds or fuses after it."""
