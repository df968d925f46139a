"""Drop-in modules for LightGBM and XGBoost scripts. The modules beside them are what both use."""
