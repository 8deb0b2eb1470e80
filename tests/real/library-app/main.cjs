require('./app.cjs')(require('@tokenwait/otel'));
