import './base.css';
import './overview.css';
import './dialog.css';
