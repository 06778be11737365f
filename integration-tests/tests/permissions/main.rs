mod clients;
mod logins;
mod reloading;
mod sessions;
mod table;
mod topics;
mod users;
